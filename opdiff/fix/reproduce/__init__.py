"""Write a record as Python that needs only numpy and the frameworks: a script, a unit test or record.py.

The files' text is in `templates/`. The modules decide what goes into it.
"""
