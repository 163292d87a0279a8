"""Measures speed, memory and search quality against their targets. Run: python -m benchmarks"""
