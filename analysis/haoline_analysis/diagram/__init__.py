"""The data flow between blocks, and how to draw it. The explorer, Mermaid and SVG all start here."""
