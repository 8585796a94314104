"""Number formats, rounding, and the arithmetic of the card's own units."""
