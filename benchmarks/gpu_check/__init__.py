"""The parts of scripts/check-gpu. Its benchmarks are those of run.py."""
