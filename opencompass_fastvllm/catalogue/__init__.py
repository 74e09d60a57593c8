"""Plain facts about each benchmark."""
