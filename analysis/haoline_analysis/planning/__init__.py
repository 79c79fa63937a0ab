"""The reverse questions: what size, device or build meets a need."""
