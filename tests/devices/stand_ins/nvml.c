/* NVML, answering from the file nvml in TANADA_SYSTEM_ROOT. A number below 0 there is "not supported". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char uuid[96], name[96]; int major, minor, bus, product, busy, slices; long long total, used; } Card;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char text[32]; } Pci;
enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };

static Card cards[16]; /* a card's MIG slices follow it */
static int count;
static char driver[80];

int nvmlInitWithFlags(unsigned flags) {
    char path[4096];
    int status = 9;
    snprintf(path, sizeof path, "%s/nvml", getenv("TANADA_SYSTEM_ROOT"));
    FILE *file = fopen(path, "r");
    if (!file) return status;
    Card *c = cards;
    if (fscanf(file, "%d %s", &status, driver) == 2)
        while (fscanf(file, "%s %d.%d %d %x %d %d %lld %lld %[^\n]", c->uuid, &c->major, &c->minor, &c->bus,
                      &c->product, &c->busy, &c->slices, &c->total, &c->used, c->name) == 10) c++;
    count = c - cards;
    fclose(file);
    return status;
}
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, driver); return 0; }
int nvmlDeviceGetCount_v2(unsigned *found) {
    *found = 0;
    for (int at = 0; at < count; at++) *found += cards[at].uuid[0] == 'G';
    return 0;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    for (*card = cards; (*card)->uuid[0] != 'G' || index--; ++*card) {}
    return 0;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    for (*card = cards; *card < cards + count; ++*card) if (!strcmp((*card)->uuid, uuid)) return 0;
    return NOT_FOUND;
}
int nvmlDeviceGetUUID(Card *card, char *text, unsigned size) { strcpy(text, card->uuid); return 0; }
int nvmlDeviceGetName(Card *card, char *text, unsigned size) { strcpy(text, card->name); return 0; }
int nvmlDeviceGetPciInfo_v3(Card *card, Pci *pci) {
    pci->bus = card->bus, pci->id = card->product << 16 | 0x10de;
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    *major = card->major, *minor = card->minor;
    return 0;
}
int nvmlDeviceGetMemoryInfo(Card *card, unsigned long long *sizes) {
    sizes[0] = card->total, sizes[1] = card->total - card->used, sizes[2] = card->used;
    return card->total < 0 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetUtilizationRates(Card *card, unsigned *rates) {
    rates[0] = card->busy;
    return card->busy < 0 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMigMode(Card *card, unsigned *current, unsigned *pending) {
    *current = *pending = 1;
    return card->slices < 0 ? NOT_SUPPORTED : 0;
}
int nvmlDeviceGetMaxMigDeviceCount(Card *card, unsigned *most) { *most = 7; return 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *card, unsigned index, Card **slice) {
    *slice = card + 1 + index;
    return index < card->slices ? 0 : NOT_FOUND;
}
