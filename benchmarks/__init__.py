"""Speed beside the peers, as ratios measured in one run. See docs/methods/performance.md."""
