"""The functions and classes that users call. `opdiff/__init__.py` exports them."""
