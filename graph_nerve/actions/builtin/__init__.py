"""The built-in namespaces, one file each. A file's name is its namespace's name.

To add a built-in, write a function with `@builtin` in its namespace's file, and list its name in
`NAMESPACES`, in `spec/namespaces.py`. The function's docstring is what the model reads.
"""
