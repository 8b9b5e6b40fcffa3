"""Reads data sets from files and arrays, and loads their batches onto the devices."""
