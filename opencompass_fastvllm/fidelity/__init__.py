"""Whether an engine samples from its model: the statistics, which need no engine themselves."""
