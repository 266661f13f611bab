"""Other tools' configurations to scenarios, and back."""
