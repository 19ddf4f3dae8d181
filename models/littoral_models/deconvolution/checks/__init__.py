"""Calls, intervals and validation. They read a fit, and never steer it."""
