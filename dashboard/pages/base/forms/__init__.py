"""The form kit: parsing what was typed, showing errors beside fields, and catching edit conflicts."""
