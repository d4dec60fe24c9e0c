"""From photos to boxes and classes: what surrounds a network when it is put to use."""
