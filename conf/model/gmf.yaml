# The GMF half of NeuMF alone.
defaults: [neumf, _self_]

variant: gmf
