"""The entries, a module for each family. Every module below here is loaded; there is nothing to register.

`common` holds what several packages use. A module whose name starts with `_` serves its own package.
"""
