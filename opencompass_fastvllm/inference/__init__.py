"""One model at work: prompts in, outcomes out."""
