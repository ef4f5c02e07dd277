"""From a model to calls and layers that the judge can take. This runs in the user's process, on their objects."""
