add_subdirectory(support)
add_subdirectory(graph)
add_subdirectory(plan)
add_subdirectory(cluster)
