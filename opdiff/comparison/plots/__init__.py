"""Plots of two arrays. Each has one message, which its title states."""
