"""Ops that only a plan for the CPU holds. Each runs a chain of core ops as one kernel."""
