defaults: [sasrec]
