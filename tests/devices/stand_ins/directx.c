/* DXCore and DXGI, answering from the file directx in TANADA_SYSTEM_ROOT, which has the display's adapter first. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { void **methods; uint64_t luid, memory, used; uint32_t ids[4]; int hardware, integrated; char name[128]; } Adapter;
typedef struct { uint16_t name[128]; uint32_t ids[4]; size_t memory[3]; uint32_t luid[2], flags; } Description;
#define FAILED ((int32_t)0x887A0002)

static Adapter adapters[8];
static int count;
static const uint64_t driver = 32ULL << 48 | 21001ULL << 16 | 9024, shared = 8ULL << 30;

static int release(void *self) { return 0; }
static int is(const void *guid, uint32_t start) { return *(uint32_t *)guid == start; }

static size_t property(Adapter *self, uint32_t name, const void **value) {
    switch (name) {
    case 0: *value = &self->luid; return 8;
    case 1: *value = &driver; return 8;
    case 2: *value = self->name; return strlen(self->name) + 1;
    case 3: *value = self->ids; return 16;
    case 7: *value = &self->memory; return 8;
    case 9: *value = &shared; return 8;
    case 11: *value = &self->hardware; return 1;
    case 12: *value = &self->integrated; return 1;
    }
    return 0;
}
static int32_t get_property(Adapter *self, uint32_t name, size_t size, void *out) {
    const void *value;
    size_t needed = property(self, name, &value);
    return needed && size >= needed ? memcpy(out, value, needed), 0 : FAILED;
}
static int32_t get_property_size(Adapter *self, uint32_t name, size_t *size) {
    const void *value;
    return (*size = property(self, name, &value)) ? 0 : FAILED;
}
static int32_t query_state(Adapter *self, uint32_t state, size_t in_size, void *in, size_t size, uint64_t *out) {
    return state == 2 && self->used && size == 16 ? out[0] = out[1] = self->used, 0 : FAILED;
}
static int32_t get_description(Adapter *self, Description *out) { memcpy(out->luid, &self->luid, 8); return 0; }
static void *adapter_methods[] = {[2] = release, [6] = get_property, get_property_size, [9] = query_state, get_description};

static void load(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/directx", getenv("TANADA_SYSTEM_ROOT"));
    FILE *file = fopen(path, "r");
    Adapter *a = adapters;
    for (; fscanf(file, "%lu %x:%x %lu %lu %d %d %[^\n]", &a->luid, a->ids, a->ids + 1, &a->memory, &a->used,
                  &a->hardware, &a->integrated, a->name) == 8; a++) a->methods = adapter_methods;
    count = a - adapters;
    fclose(file);
}
static int32_t dxgi_adapter(void *self, uint32_t index, Adapter **out) {
    return index < count ? *out = adapters + index, 0 : FAILED;
}
static int32_t get_adapter(void *self, uint32_t index, void *guid, Adapter **out) {
    return is(guid, 0xf0db4c7f) ? dxgi_adapter(self, index, out) : FAILED;
}
static uint32_t get_count(void *self) { return count; }
static int larger_first(const void *a, const void *b) { return ((Adapter *)a)->memory < ((Adapter *)b)->memory ? 1 : -1; }
static int32_t sort(void *self, uint32_t number, uint32_t *preferences) {
    if (preferences[0] == 2) qsort(adapters, count, sizeof *adapters, larger_first);
    return 0;
}
static void *list_methods[] = {[2] = release, get_adapter, get_count, [7] = sort}, **list = list_methods;

static int32_t create_list(void *self, uint32_t number, void *attributes, void *guid, void **out) {
    return is(attributes, 0x248e2800) && is(guid, 0x526c7776) ? *out = &list, 0 : FAILED;
}
static void *factory_methods[] = {[2] = release, create_list, [12] = dxgi_adapter}, **factory = factory_methods;

int32_t DXCoreCreateAdapterFactory(void *guid, void **out) { load(); *out = &factory; return is(guid, 0x78ee5945) ? 0 : FAILED; }
int32_t CreateDXGIFactory1(void *guid, void **out) { load(); *out = &factory; return is(guid, 0x770aae78) ? 0 : FAILED; }
