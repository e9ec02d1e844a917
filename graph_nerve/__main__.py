from graph_nerve.cli.main import main

main()
