# In place of the built-in bar. Needs the rich package.
rich_progress_bar:
  _target_: lightning.pytorch.callbacks.RichProgressBar
