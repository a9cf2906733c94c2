# Early stopping, best.ckpt, last.ckpt and the progress bar are built in, so this adds nothing.
