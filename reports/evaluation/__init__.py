"""The report of an evaluation of the credit GP against its rivals."""
