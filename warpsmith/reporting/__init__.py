"""The archive for people to read: one HTML page, and the leaderboard as CSV or Markdown.

Nothing is imported here, since `leaderboard` needs `tables` and must not wait for Matplotlib.
"""
