# The MLP half of NeuMF alone.
defaults: [neumf, _self_]

variant: mlp
