"""Results as text, JSON and pictures. Formatting only: nothing here decides anything."""
