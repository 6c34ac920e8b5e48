/* Level Zero's loader with an integrated card and an Arc, if TANADA_SYSTEM_ROOT has the file level_zero. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef REAL_HEADER
#include <level_zero/zes_api.h>
#else
typedef struct {
    uint32_t stype; void *pNext;
    struct {
        uint32_t stype; void *pNext; uint32_t type, vendorId, deviceId, flags, subdeviceId, coreClockRate;
        uint64_t maxMemAllocSize; uint32_t counts[7]; uint64_t timerResolution; uint32_t bits[2]; char uuid[16], name[256];
    } core;
    uint32_t numSubdevices; char names[5][64], driverVersion[64];
} zes_device_properties_t;
typedef struct { uint32_t stype; void *pNext; struct { uint32_t domain, bus, device, function; } address; } zes_pci_properties_t;
typedef struct { uint32_t stype; void *pNext; uint32_t health; uint64_t free, size; } zes_mem_state_t;
typedef struct { uint32_t stype; void *pNext; uint32_t type; } zes_engine_properties_t;
typedef struct { uint64_t activeTime, timestamp; } zes_engine_stats_t;
#endif

/* Under names of our own, so that the real header's declarations do not clash. */
#define EXPORT(name, ...) int name##_(__VA_ARGS__) __asm__(#name); int name##_(__VA_ARGS__)
enum { INTEGRATED = 1, ARC = 2 };

static int numbered(uint32_t *count, size_t *handles, uint32_t how_many) {
    for (*count = 0; *count < how_many; ++*count) if (handles) handles[*count] = *count + 1;
    return 0;
}
EXPORT(zesInit, uint32_t flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/level_zero", getenv("TANADA_SYSTEM_ROOT"));
    return access(path, F_OK) ? 0x78000001 : 0;
}
EXPORT(zesDriverGet, uint32_t *count, size_t *handles) { return numbered(count, handles, 1); }
EXPORT(zesDeviceGet, size_t driver, uint32_t *count, size_t *handles) { return numbered(count, handles, 2); }
EXPORT(zesDeviceEnumMemoryModules, size_t card, uint32_t *count, size_t *handles) { return numbered(count, handles, card == ARC); }
EXPORT(zesDeviceEnumEngineGroups, size_t card, uint32_t *count, size_t *handles) { return numbered(count, handles, 3); }
EXPORT(zesDeviceGetProperties, size_t card, zes_device_properties_t *out) {
    out->core.vendorId = 0x8086, out->core.deviceId = card == ARC ? 0x56a0 : 0x4680;
    strcpy(out->core.name, card == ARC ? "Intel Arc A770" : "Intel UHD 770");
    strcpy(out->driverVersion, "1.6.33276");
    return out->stype != 1;
}
EXPORT(zesDevicePciGetProperties, size_t card, zes_pci_properties_t *out) {
    out->address.bus = card == ARC ? 3 : 0, out->address.device = card == ARC ? 0 : 2;
    return out->stype != 2;
}
EXPORT(zesMemoryGetState, size_t module, zes_mem_state_t *out) {
    out->size = 16000000000, out->free = 15000000000;
    return out->stype != 0x1e;
}
EXPORT(zesEngineGetProperties, size_t engine, zes_engine_properties_t *out) { out->type = engine - 1; return out->stype != 5; }
EXPORT(zesEngineGetActivity, size_t engine, zes_engine_stats_t *out) {
    static uint64_t clock;
    out->timestamp = clock += 1000, out->activeTime = engine == 2 ? clock / 4 : 0;
    return 0;
}
