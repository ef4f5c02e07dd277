"""The entries, one file for each family. Every module here is loaded; there is nothing to register."""
