"""The terminal summary, the notebook summary and the HTML report, from result tables alone."""
