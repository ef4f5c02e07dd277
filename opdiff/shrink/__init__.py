"""Make a call smaller and simpler, and keep its symptom."""
