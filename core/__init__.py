"""The engine: tensors in, tensors out. It never prints, and knows no database or widget."""
