"""From several methods' answers out of fold to their scores, how sure those are, and what they amount to."""
