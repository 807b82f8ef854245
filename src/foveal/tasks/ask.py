"""Answers to questions about an image: the result type, and the general answerer."""

from foveal.models.questions import Answer, Candidate, Evidence, Question

__all__ = ["Answer", "Candidate", "Evidence", "Question"]
