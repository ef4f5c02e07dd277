"""Measure and plot how two arrays differ. This needs no side, operator table or judge."""
