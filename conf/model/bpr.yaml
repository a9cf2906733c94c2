defaults: [mf]
