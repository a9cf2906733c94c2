defaults: [shared_tower]
