"""A model ready for use: a network, a process and a tokenizer."""
