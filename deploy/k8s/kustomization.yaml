# The five services, one replica each. An overlay can't build on its own parent folder, so they live in base/.
resources: [base]
