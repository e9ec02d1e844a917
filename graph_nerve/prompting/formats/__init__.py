"""The three ways to write a call, behind the contract in `contract`."""
