"""Face detection and alignment, shared by preparation and inference."""
