"""Write a record as Python that needs only numpy and the frameworks: a script, or a unit test."""
