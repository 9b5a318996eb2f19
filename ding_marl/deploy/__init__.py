"""What is done with a trained team: scoring, recording and export."""
