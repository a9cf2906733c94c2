defaults: [dense_gin]
