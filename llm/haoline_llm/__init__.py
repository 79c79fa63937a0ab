"""Summaries of a Report: written from its figures, or on request by an LLM whose figures are then checked."""
