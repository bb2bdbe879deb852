"""The PyTorch front end: `capture` exports a function, `interpret` lowers it, and `engine` runs it."""
