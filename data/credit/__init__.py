"""Questionnaire answers with a credit outcome."""
