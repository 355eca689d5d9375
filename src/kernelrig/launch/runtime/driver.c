/* One launch or fill, on a device that is made current for it. */
#include <string.h>

#include "driver.h"

enum { KR_UNCHANGED = -1 };
enum { KR_COOPERATIVE = 2, KR_CLUSTER_DIMENSION = 4, KR_PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
enum { KR_EXTRA_BUFFER = 1, KR_EXTRA_SIZE = 2 };

KR_FUNCTION inline int64_t kr_enter(const kr_driver *driver)
{
    if (driver->get_context) {
        void *previous = NULL, *wanted = (void *)(intptr_t)driver->context;
        driver->get_context(&previous);
        if (previous == wanted)
            return KR_UNCHANGED;
        driver->set_context(wanted);
        return (intptr_t)previous; /* null too, or the CUDA runtime would go on using this device */
    }
    if (driver->get_device) {
        int previous = 0;
        driver->get_device(&previous);
        if (previous == driver->context)
            return KR_UNCHANGED;
        driver->set_device((int)driver->context);
        return previous;
    }
    return KR_UNCHANGED;
}

KR_FUNCTION inline void kr_leave(const kr_driver *driver, int64_t previous)
{
    if (previous == KR_UNCHANGED)
        return;
    if (driver->set_context)
        driver->set_context((void *)(intptr_t)previous);
    else
        driver->set_device((int)previous);
}

static uint32_t *kr_add_attribute(kr_launch_config *config, int32_t id)
{
    kr_launch_attribute *attribute = &config->attributes[config->attribute_count++];
    *attribute = (kr_launch_attribute){.id = id};
    return attribute->value;
}

/* The cluster, if there is one, becomes an attribute. */
static inline void kr_set_geometry(kr_launch_config *config, const kr_geometry *geometry)
{
    config->shared_nbytes = geometry->shared_nbytes;
    memcpy(config->grid, geometry->grid, sizeof config->grid);
    memcpy(config->block, geometry->block, sizeof config->block);
    if (geometry->cluster[0])
        memcpy(kr_add_attribute(config, KR_CLUSTER_DIMENSION), geometry->cluster,
               sizeof geometry->cluster);
}

static int kr_launch_with_attributes(const kr_driver *driver, void *function,
                                     const kr_geometry *geometry, void **pointers, void **extra,
                                     void *stream)
{
    _Alignas(8) kr_launch_attribute room[3];
    kr_launch_config config = {.stream = stream, .attributes = room};
    kr_set_geometry(&config, geometry);
    if (geometry->is_cooperative)
        *kr_add_attribute(&config, KR_COOPERATIVE) = 1;
    if (geometry->is_pdl)
        *kr_add_attribute(&config, KR_PROGRAMMATIC_STREAM_SERIALIZATION) = 1;
    return driver->launch_ex(&config, function, pointers, extra);
}

/* It needs a pointer to each argument: neither HIP nor a CUDA graph takes them packed. */
static int kr_launch_cooperative(const kr_driver *driver, void *function,
                                 const kr_geometry *geometry, kr_arguments arguments, void *stream)
{
    const uint32_t *grid = geometry->grid, *block = geometry->block;
    void *pointers[arguments.count + 1];
    for (int64_t index = 0; index < arguments.count; index++)
        pointers[index] = arguments.packed + arguments.offsets[index];
    pointers[arguments.count] = NULL;
    if (driver->launch_ex)
        return kr_launch_with_attributes(driver, function, geometry, pointers, NULL, stream);
    return driver->launch_cooperative(function, grid[0], grid[1], grid[2], block[0], block[1],
                                      block[2], geometry->shared_nbytes, stream, pointers);
}

KR_FUNCTION inline int kr_launch(const kr_driver *driver, void *function,
                                 const kr_geometry *geometry, kr_arguments arguments, void *stream)
{
    const uint32_t *grid = geometry->grid, *block = geometry->block;
    void *listed[] = {(void *)KR_EXTRA_BUFFER, arguments.packed, (void *)KR_EXTRA_SIZE,
                      &arguments.nbytes, driver->extra_end};
    void **extra = arguments.nbytes ? listed : NULL;
    if (!grid[0] || !grid[1] || !grid[2])
        return 0;
    if (geometry->is_cooperative)
        return kr_launch_cooperative(driver, function, geometry, arguments, stream);
    if (geometry->cluster[0] || geometry->is_pdl)
        return kr_launch_with_attributes(driver, function, geometry, NULL, extra, stream);
    return driver->launch(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                          geometry->shared_nbytes, stream, NULL, extra);
}

/* Drivers fill with at most four bytes. A longer pattern is written once, then doubled. */
static int kr_fill_by_doubling(const kr_driver *driver, uint64_t target, uint64_t nbytes,
                               const char *pattern, size_t pattern_nbytes, void *stream)
{
    int status = 0;
    uint64_t done = 0;
    for (; !status && done < pattern_nbytes; done += 4)
        status = kr_fill(driver, target + done, 4, pattern + done, 4, stream);
    for (; !status && done < nbytes; done *= 2) {
        const uint64_t rest = nbytes - done;
        status = driver->copy(target + done, target, done < rest ? done : rest, stream);
    }
    return status;
}

KR_FUNCTION int kr_fill(const kr_driver *driver, uint64_t target, uint64_t nbytes,
                        const char *pattern, size_t pattern_nbytes, void *stream)
{
    uint32_t word = 0;
    if (!nbytes)
        return 0;
    if (pattern_nbytes > sizeof word)
        return kr_fill_by_doubling(driver, target, nbytes, pattern, pattern_nbytes, stream);
    memcpy(&word, pattern, pattern_nbytes); /* every host is little-endian */
    if (pattern_nbytes == 1)
        return driver->fill8(target, (uint8_t)word, nbytes, stream);
    if (pattern_nbytes == 2)
        return driver->fill16(target, (uint16_t)word, nbytes / 2, stream);
    return driver->fill32(target, word, nbytes / 4, stream);
}

KR_FUNCTION int64_t kr_resident_blocks(const kr_driver *driver, void *function,
                                       const kr_geometry *geometry, int64_t compute_units)
{
    const uint32_t *block = geometry->block, *cluster = geometry->cluster;
    int count = 0;
    if (!cluster[0]) {
        const int threads = (int)(block[0] * block[1] * block[2]);
        if (driver->resident_blocks(&count, function, threads, geometry->shared_nbytes))
            return 0;
        return count * compute_units;
    }
    /* A cluster must fit in one group of multiprocessors, which can leave some unused. */
    _Alignas(8) kr_launch_attribute room[1];
    kr_launch_config config = {.attributes = room};
    kr_set_geometry(&config, geometry);
    memcpy(config.grid, cluster, sizeof config.grid);
    if (driver->resident_clusters(&count, function, &config))
        return 0;
    return (int64_t)count * cluster[0] * cluster[1] * cluster[2];
}
