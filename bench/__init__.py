"""ebb's benchmark. Run it with scripts/bench.sh, which sets up what it needs."""
