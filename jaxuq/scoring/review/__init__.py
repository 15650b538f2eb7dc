"""Who goes to a person, and merging their scores back."""
