"""The code that runs beside a framework. It may import numpy and that framework, and nothing else."""
